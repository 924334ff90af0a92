# partykit's glmtree on the tables that fusion_speed.py wrote: Rscript fusion_glmtree.R FOLDER COUNT
suppressMessages(library(partykit))
arguments <- commandArgs(trailingOnly = TRUE)
# The tree tests the intercept and the slope of x, and adjusts for the covariates in each leaf.
formula <- y ~ x + w0 + w1 + w2 + w3 + w4 + w5 + w6 + w7 | b0 + b1 + b2 + b3 + b4 + b5 + b6 + b7
grow <- function(train) glmtree(formula, data = train, family = binomial, minsize = 200, parm = 1:2)
for (run in seq_len(as.integer(arguments[2]))) {
  path <- function(name) file.path(arguments[1], paste0(name, run, ".csv"))
  train <- read.csv(path("train"))
  if (run == 1) invisible(grow(train[1:1000, ]))
  time <- system.time(tree <- grow(train))
  # A flag is constant in the leaves that it defines, and predict warns of that.
  log_odds <- suppressWarnings(predict(tree, newdata = read.csv(path("test")), type = "link"))
  seconds <- time[["user.self"]] + time[["sys.self"]]
  write.csv(data.frame(log_odds, seconds), path("result"), row.names = FALSE)
}

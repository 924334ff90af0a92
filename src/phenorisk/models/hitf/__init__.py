"""Hidden interaction tensor factorisation: phenotypes and links from lists that were never linked."""

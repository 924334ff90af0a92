import pandas as pd
from typer.testing import CliRunner

from phenorisk import HIFM, cli
from phenorisk.simulate import simulate_hospital


def test_a_list_is_the_same_through_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = simulate_hospital(6000).operations
    HIFM(n_components=2, n_jobs=1).fit(table[["age", "albumin", "copd"]], table["death_90d"]).save("model")
    table.to_csv("new.csv", index=False)
    executed = []
    for name, options in (("here.csv", []), ("there.csv", ["--scheduler", client.scheduler.address])):
        result = CliRunner().invoke(cli.app, ["score", "model", "new.csv", "--capacity", "9", "-o", name, *options])
        assert result.exit_code == 0
        executed.append(sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))
    assert executed[1] > executed[0]
    pd.testing.assert_frame_equal(pd.read_csv("here.csv"), pd.read_csv("there.csv"))

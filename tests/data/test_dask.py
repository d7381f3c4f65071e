import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support.clinic import COLUMNS, hospitals
from support.world import described


@pytest.fixture(scope="module")
def _cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        yield


@pytest.mark.usefixtures("_cluster")
def test_partitions_on_two_workers_give_the_identical_result(world):
    sites = hospitals(rows=400)
    sites[0].loc[5, "creat"], sites[0].loc[333, "years"] = None, 1e5
    study = world.draw_up(described("stay ~ arm + log(creat) + I(years^2)", columns={"arm": COLUMNS["arm"]}))
    spread = dd.from_pandas(sites[0], npartitions=4)
    local, remote = world.check(study, sites[0]), world.check(study, spread)
    assert remote.scan.cohorts[0].gram == local.scan.cohorts[0].gram
    assert remote.data.contributions == local.data.contributions
    assert "row 34 of data, partition 3 (1.0000)" in str(remote)
    assert world.run(study, [spread, *sites[1:]])["main"].nobs == len(pd.concat(sites)) - 1

    (problem,) = world.check(
        study, dd.from_pandas(sites[0].replace({"years": {1e5: float("inf")}}), npartitions=4)
    ).problems
    assert (problem.source, problem.row, problem.column) == ("data, partition 3", 34, "years")

"""Fit the three removers on Parquet data four times the size of Dask's workers' memory."""

import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from evenhand.preprocessing import CorrelationRemover, DependenceRemover, DisparateImpactRemover

MEMORY_BYTES = 1_400_000_000
PARTITION_ROWS = 200_000
COLUMN_COUNT = 20
SLOPE = 0.5


def write_parquet_files(directory):
    random = np.random.default_rng(0)
    for partition_index in range(-(-4 * MEMORY_BYTES // (PARTITION_ROWS * COLUMN_COUNT * 8))):
        X = random.normal(size=(COLUMN_COUNT, PARTITION_ROWS))
        X[0] = X[0] > 0
        X[1:] += SLOPE * X[0]
        pd.DataFrame(X.T).add_prefix("x").to_parquet(
            directory / f"{partition_index}.parquet", compression=None, use_dictionary=False
        )
    return sum(file.stat().st_size for file in directory.iterdir())


def time_fits(directory, worker_count):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            n_workers=worker_count, memory_limit=MEMORY_BYTES // worker_count, **options
        ) as cluster,
        Client(cluster),
    ):
        data = dd.read_parquet(directory)
        rows = data.partitions[0].compute()
        for remover_class in (CorrelationRemover, DisparateImpactRemover, DependenceRemover):
            remover = remover_class(sensitive_feature_ids=["x0"])
            remover.fit(data.partitions[:4])  # Warm-up: the workers import their libraries.
            start = time.perf_counter()
            remover.fit(data)
            seconds = time.perf_counter() - start
            json_megabytes = len(remover.to_json()) / 1e6
            means = pd.DataFrame(remover.transform(rows)).groupby(rows["x0"].to_numpy()).mean()
            np.testing.assert_allclose(*means.to_numpy(), atol=SLOPE / 10)
            label = f"{remover_class.__name__}, {worker_count} worker(s)"
            print(f"{label}: {seconds:.1f} s, {json_megabytes:.2f} MB of JSON")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        file_bytes = write_parquet_files(Path(directory))
        print(f"{file_bytes / 1e9:.1f} GB of Parquet, {MEMORY_BYTES / 1e9:.1f} GB for all workers")
        for worker_count in (1, 2):
            time_fits(directory, worker_count)

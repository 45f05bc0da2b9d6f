"""Work on rows that lie in Dask's partitions. Dask itself is imported only when there are any."""

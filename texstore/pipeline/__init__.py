"""The steps of ingest, train and classify, on Dask."""

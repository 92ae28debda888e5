"""The constraint families. Each returns padded `Rows`."""

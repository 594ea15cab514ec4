"""CSV, TSV and Parquet, through DuckDB. No text of the user's is ever part of a query: columns go by their places."""

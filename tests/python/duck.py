"""Runs each argument in DuckDB, and prints the last one's rows."""

import sys

import duckdb

db = duckdb.connect()
for sql in sys.argv[1:]:
    result = db.execute(sql)
for row in result.fetchall():
    print(*row, sep="|")

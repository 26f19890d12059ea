"""Where a board is kept. All SQL is here, as one set of queries over SQLite or PostgreSQL.

`queries.Store` gathers the queries. `database` has the tables,
`migrations` upgrades older ones, and `places` opens and locks the store at a location.
"""

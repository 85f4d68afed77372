from datetime import timedelta as _timedelta

default_pg_timeout = _timedelta(minutes=30)

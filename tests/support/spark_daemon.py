"""The daemon that forks the Python workers of the tests' Spark session, with the large libraries already imported.

Spark replaces a worker whose task fails or that is idle for a minute, and each new one would import them again.
"""

from pyspark.daemon import manager

from hopline.runtime import import_without_gc

if __name__ == "__main__":
    for module_name in ("pandas", "pyarrow.dataset", "pyspark.sql.functions", "torch"):
        import_without_gc(module_name)
    manager()

"""Install and start Spark, and distribute dependencies to its executors."""

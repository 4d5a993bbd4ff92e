"""OpenLineage's events, as Airflow, dbt and Spark send them."""

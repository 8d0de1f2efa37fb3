"""The one engine on Apache Spark: tasks shape rows and post them to shards, and each shard has an engine."""

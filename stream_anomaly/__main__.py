from stream_anomaly.cli import console

console()

# Runs as it is, on the built-in simulator. To use Kafka, change the three settings marked (1) to (3).
# Every key is optional. docs/settings.md lists them all.

source:
  type: simulator # (1) simulator | kafka | file (with path)

sink:
  type: none # (2) none | kafka | file (with path)

kafka:
  bootstrap_servers: localhost:9092 # (3)
  group_id: msgode
  topics:
    observations: [msgode.observations]
    forecasts: msgode.forecasts
    events: msgode.events
    rejected: msgode.rejected
    modes: msgode.modes # Shared by the replicas
  client: {} # Options for kafka-python, such as sasl_plain_password: "${KAFKA_PASSWORD}"

input: {} # How your own messages map to observations, such as format: influx. See docs/input.md

# Two systems of springs take turns, for 40 seconds each. Nothing tells the daemon when.
simulator:
  systems: [S8, S2]
  runs: 66
  frames: 120
  rate: 200

window:
  step: auto # Seconds per frame; auto measures it from each stream
  context: 50 # Frames of history
  horizon: 20 # Frames ahead
  stride: 10 # Frames between forecasts

training:
  enabled: true # false freezes the pool
  device: auto # auto | cpu | cuda[:N]

state_dir: state

http:
  host: 127.0.0.1
  port: 9464

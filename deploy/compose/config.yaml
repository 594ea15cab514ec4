source: {type: kafka}
sink: {type: kafka}
kafka: {bootstrap_servers: "kafka:19092"}

# Read by the simulator's container alone.
simulator: {systems: [S8, S2], streams: 4, runs: 30, rate: 50}

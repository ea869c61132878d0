sources:
  events: {path: impressions, where: label = 1}
graph: {window_days: 2, top_n: 2}
samples: {history: 2, history_days: 2, negatives: 1}
model: {dim: 2, hidden: [4]}
train: {days: 1, epochs: 3, batch_size: 16, min_count: 2, learning_rate: 0.03}
promote: {calibration: [0.1, 10]}
compare: {seeds: 1, workers: 1}

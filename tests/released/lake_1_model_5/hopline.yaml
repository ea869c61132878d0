sources:
  impressions: {path: log.csv, features: {position: number}}
graph: {window_days: 2, top_n: 2}
samples: {history: 2, history_days: 2, candidates_per_row: 3}
model: {dim: 2, hidden: [4]}
train: {days: 1, epochs: 2, batch_size: 16, min_count: 2}

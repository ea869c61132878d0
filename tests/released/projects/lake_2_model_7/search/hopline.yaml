sources:
  impressions: {path: impressions, features: {position: number, device: category}}
  items: {path: items, features: {brand: category, price: number}}
  tickets: {path: tickets}
  links: {friend: {path: friends, symmetric: true}}
graph:
  top_n: 2
  shared: {same_brand: items.brand}
  relations: {q2i: {window_days: 2}, i2i: {rank_by: cosine}, u2i: {}, companion: {window_days: 40}, friend: {},
    same_brand: {}}
samples: {history: 2, history_days: 2, candidates_per_row: 3}
model: {dim: 2, hidden: [4]}
train: {days: 1, epochs: 3, batch_size: 16, min_count: 2, learning_rate: 0.03}
promote: {calibration: [0.1, 10]}
compare: {seeds: 1, workers: 1}

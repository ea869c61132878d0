# The travel demo: a simulated railway's tickets, and the ad impressions in its app up to 20210614.
demo_logs: logs               # hopline generates this directory if it is missing. Omit both demo_ keys for your logs.
demo_scenario: travel
sources:
  tickets:
    path: logs/tickets.parquet
  impressions:
    path: logs/impressions
    columns: {item: ad, label: clicked}
  users:
    path: logs/users.csv
    features: {age: category, town: category}
samples: {candidates_per_row: 4}
model: {name: wide_deep_gr}
train: {days: 7, valid_days: 1, batch_size: 1024}
compare:
  models:
    wide_deep:
    item_cf:
    fm:
    wide_deep_gr:

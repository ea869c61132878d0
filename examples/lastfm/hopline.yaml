# Each event is a user who gave an artist a tag. README.md in this directory says how to get the data.
sources:
  events:
    path: taggings.csv
    columns: {user: userID, query: tagValue, item: artistID}
graph:
  window_days: 365
  top_n: 5
samples:
  candidate: query
  history_days: 730
train:
  days: 730
  valid_days: 184
  batch_size: 1024
  patience: 1
mlflow:
  model: lastfm

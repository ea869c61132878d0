# Predict the artists that a user tags next from the user's friends. The friendship links are undated.
sources:
  events:
    path: taggings.csv
    columns: {user: userID, item: artistID}
  links:
    friends:
      path: data/user_friends.*
      format: csv
      columns: {src: userID, dst: friendID}
graph: {window_days: 365, top_n: 20}
samples: {history_days: 730}
model: {name: wide_deep_gr, user_ids: true}
train: {days: 730, valid_days: 184, batch_size: 1024, patience: 1}
mlflow: {model: lastfm-friends}
compare:
  models:
    wide_deep:
    item_cf: {graph.rank_by: shrunk_cosine}
    fm: {model.user_ids: false}
    wide_deep_gr:
    no_friends: {model.relations: [u2i, i2u]}
    no_match: {model.graph_match: false}

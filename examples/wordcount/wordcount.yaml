name: wordcount
description: Count the words of each file in a folder, in parallel, and add the counts up.
nodes:
  - {id: files, type: task, kind: list_files, safety: read_only, next: count}
  - id: count
    type: map
    over: results.files
    kind: count_words
    safety: read_only
    max_parallel: 20
    max_failures: 10
    next: total
  - {id: total, type: task, kind: add_up, safety: read_only}

"""The rules of the agent loop, with no I/O, clock or randomness.

`state` folds events into a session of `runs`, and `decide` says what comes next. The rest serve it:

| To                        | See                                                        |
|---------------------------|------------------------------------------------------------|
| choose the tools in view  | `catalog`, `toolbox`, `ranking`, `built_ins`, `pinning`    |
| build a request           | `prompt`, `messages`, `choice`, `grammar`, `asking`        |
| keep it within a context  | `budget`, `tokens`, `compaction`, `asides`, `paging`       |
| read a reply              | `replies`, `decoding`, `validation`, `schemas`             |
| pass values by reference  | `references`, `sources`                                    |
| run its calls             | `ordering`, `people`, `children`, `results`, `sameness`    |
| end a run                 | `endings`, `typed_answer`, `guards`, `repeats`             |
| keep the event loop free  | `effort`, `weights`                                        |
| outlive a deploy or loss  | `versions`, `restores`                                     |
| answer clients            | `commands`, `views`, `replay`                              |
| try another agent         | `trials`                                                   |
| copy a session            | `archives`, `forks`, `id_spaces`                           |
"""

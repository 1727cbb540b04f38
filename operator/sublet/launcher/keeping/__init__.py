"""Keep a worker's log, and the files that it writes, in the job's output folder."""

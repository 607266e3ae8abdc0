"""One file per job, and the steps that jobs share."""

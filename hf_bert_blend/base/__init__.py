"""What every other folder uses: errors, progress, devices, options, tasks, texts and folds."""

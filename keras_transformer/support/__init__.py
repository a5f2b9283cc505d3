"""What has nothing to do with Transformers: errors, files, options, progress and languages."""

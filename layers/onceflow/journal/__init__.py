"""Write-once records per run, and steps that fire at most once."""

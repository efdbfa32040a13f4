"""The worker: it claims a job, runs the user's function, and runs on through the flow at one write a step."""

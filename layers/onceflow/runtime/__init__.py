"""What the Lambda functions run: the engine's decisions, stored and acted on."""

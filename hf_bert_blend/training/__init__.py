"""The `Trainer` subclass, its arguments, the linear probe that warm-starts it, and the metric."""

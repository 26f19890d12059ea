"""Background jobs: `control` starts and stops them, a `supervisor` runs each, `watch` follows."""

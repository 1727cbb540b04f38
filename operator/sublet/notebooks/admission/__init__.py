"""The mutating webhook, which sets the GPUs of each new notebook pod and holds it at a scheduling gate."""

apiVersion: v2
name: sublet
description: Lends idle notebooks' GPUs to training jobs, and gives them back with their variables intact
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"

"""Checks of `sublet doctor` that need no API server. tests/api has the rest."""

from types import SimpleNamespace

from sublet.doctor import devices, gpus


def test_an_autoscaled_cluster_is_not_said_to_lack_gpus_that_it_offers_through_dra(monkeypatch):
    client = SimpleNamespace(cluster=lambda: SimpleNamespace(autoscaling="Placeholders"))
    context = SimpleNamespace(client=client, nodes=[{"metadata": {"name": "a"}}])
    monkeypatch.setattr(devices, "offers", lambda context: {})
    assert [verdict for verdict, _, _ in gpus.device_plugin(context)] == ["skipped"]
    monkeypatch.setattr(devices, "offers", lambda context: {"a": object()})
    assert list(gpus.device_plugin(context)) == []

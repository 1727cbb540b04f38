from dev import generate, reference, tools


def test_a_fresh_checkout_gets_helm_before_the_chart_is_rendered(tmp_path, monkeypatch):
    def fetch():
        (helm := tmp_path / "helm").write_text("#!/bin/sh\necho 'kind: Service'\n")
        helm.chmod(0o755)

    monkeypatch.setattr(tools, "ensure", fetch)
    monkeypatch.setattr(generate, "BIN", tmp_path)
    monkeypatch.setattr(generate, "INSTALL", tmp_path / "install.yaml")
    monkeypatch.setattr(generate, "crd_files", dict)
    monkeypatch.setattr(reference, "pages", dict)

    generate.main()

    assert generate.INSTALL.read_text().endswith("kind: Service\n")

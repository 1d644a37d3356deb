"""The local embedder's runtime."""

from tests.support.servers import output_of, python


def test_telemetry_is_off_before_the_runtime_loads(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    code = """
        import os, sys, chatkeep

        def stop_at_the_runtime(event, details):
            if event == "import" and details[0].startswith("onnxruntime"):
                print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
                os._exit(0)

        sys.addaudithook(stop_at_the_runtime)
        chatkeep.Memory(":memory:", embeddings="local")
    """
    assert output_of(python(code)) == "1\n"

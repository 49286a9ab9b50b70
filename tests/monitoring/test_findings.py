from deepnet_fairseq.monitoring.findings import judge


def test_a_fluent_model_that_ignores_its_source_fails_only_once_mature():
    # The quick start passes through such a state, and goes on to translate well.
    vitals = {"nll": 3.0, "unigram_nll": 5.4, "source_gain": 0.001, "encoder_likeness": 0.997}
    assert judge(vitals, is_mature=False).state == "young"
    assert list(judge(vitals, is_mature=True).faults) == ["collapsed encoder"]

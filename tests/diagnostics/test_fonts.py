import io
import warnings
from importlib.metadata import PackageNotFoundError

import pytest

from deepnet_fairseq.diagnostics import fonts, plots


def labelled(text):
    figure, axes = plots.panels(1, 1)
    axes[0, 0].plot([0, 1], label=text)
    axes[0, 0].set(title=text)
    axes[0, 0].set_xticks([0], [text])
    plots.legend(figure)
    return figure


@pytest.mark.parametrize("file_format", ["png", "svg", "pdf"])
def test_chinese_japanese_and_korean_labels_have_their_glyphs(file_format, caplog):
    figure = labelled("深层网络 實驗 ひらがな 모델 Größe")
    with pytest.warns(UserWarning, match="Glyph .* missing"):
        figure.savefig(io.BytesIO(), format=file_format)
    plots.render(figure, file_format)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure.savefig(io.BytesIO(), format=file_format)
    assert "no font" not in caplog.text


def test_a_character_that_no_font_has_is_named(monkeypatch, caplog):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    plots.render(labelled("深 ไ"), "png")
    assert "no font has 'ไ'" in caplog.text


def test_without_the_extra_the_systems_fonts_serve_and_the_warning_names_it(monkeypatch, caplog):
    def absent(name):
        raise PackageNotFoundError(name)

    cjk = next(fonts._font_files())
    monkeypatch.setattr(fonts, "distribution", absent)
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [cjk])
    plots.render(labelled("浅"), "png")
    assert "no font" not in caplog.text
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    plots.render(labelled("层"), "png")
    assert "no font has '层'" in caplog.text and "deepnet-fairseq[fonts]" in caplog.text

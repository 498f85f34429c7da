from pathlib import Path

import yaml


def load_config_file(path):
    cfg, included = yaml.safe_load(Path(path).read_text()), {}
    for name in cfg.pop("include", ()):
        included |= load_config_file(Path(path).parent / name)
    return included | cfg

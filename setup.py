from setuptools import find_packages, setup

setup(
    name="uvlp",
    version="0.1.0",
    description="Pre-train vision-and-language models from images and text that were never paired",
    python_requires=">=3.11",
    packages=[*find_packages(include=["uvlp", "uvlp.*"]), "uvlp_kernels", "uvlp_ds_configs"],
    # kernels/ must not be a package itself: it would hide the `kernels` that transformers imports.
    package_dir={"uvlp_kernels": "kernels/uvlp_kernels", "uvlp_ds_configs": "ds_configs"},
    package_data={
        "uvlp": ["py.typed", "recipes/*.yaml", "recipes/*/*.yaml"],
        "uvlp_kernels": ["py.typed"],
        "uvlp_ds_configs": ["*.json"],
    },
    entry_points={"console_scripts": ["uvlp = uvlp.cli.main:main"]},
    install_requires=[
        # uvlp works around traps in these three, so a new release is tried before it is allowed.
        "deepspeed>=0.20.4,<0.21",
        "ffcv==1.0.2",
        "torch>=2.11,<2.15",
        "huggingface-hub>=1.0",
        "ijson>=3.3",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "pillow>=11.3",
        "psutil>=5.9",
        "pyarrow>=17",
        "pydantic>=2.7",
        "pyyaml>=6",
        "rich>=13",
        "safetensors>=0.4",
        "scikit-learn>=1.5",
        "tensorboard>=2.16",
        "timm>=1.0.20",
        "tokenizers>=0.21",
        "torchvision>=0.26",
        "transformers>=5.17",
        "triton>=3.6",
        "tyro>=1.0",
    ],
    extras_require={
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-PyYAML",
        ]
    },
)

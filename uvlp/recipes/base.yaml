# The paper's model and schedule with uvlp's choices: exactly the defaults in uvlp/config.py.

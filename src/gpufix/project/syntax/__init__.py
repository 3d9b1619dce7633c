"""The notations that several readers share: specs, lines, markers, TOML and YAML."""

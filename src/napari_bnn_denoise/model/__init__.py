"""The networks, their inputs and their masks. Imports only torch and safetensors."""

"""The data model, the component contracts, configuration and the engine. It knows no component by name."""

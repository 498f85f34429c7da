"""The interface between the supervisor and a tool. It knows no tool."""

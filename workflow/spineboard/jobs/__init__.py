"""The work of a run: packs, slots, the brake and adoption."""

"""Streamed exports of a store."""

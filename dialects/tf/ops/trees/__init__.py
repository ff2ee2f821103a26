"""Boosted trees and decision forests."""

"""The trees and quantile streams that the host keeps for compiled code."""

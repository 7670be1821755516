# @package _global_
calibrator: null

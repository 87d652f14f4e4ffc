"""Operations: functions from an `OperationRequest` to an `OperationResponse`, for any process."""
